# Snakemake loads this by itself, because it lies beside the Snakefile.
rerun-incomplete: true # after a kill, the same command goes on
nolock: true # each study has a lock of its own, which a kill releases
scheduler: greedy
