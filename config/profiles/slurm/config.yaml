# Slurm, through Snakemake's own executor plugin. Memory, time and GPUs are asked for job by job.
executor: slurm
jobs: 32
local-cores: 2
retries: 2 # memory and time double each time
latency-wait: 30
slurm-status-command: squeue # works with or without an accounting database
# Where your cluster needs them:
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
