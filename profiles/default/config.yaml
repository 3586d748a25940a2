# Snakemake loads this by itself, because it lies beside the Snakefile.
rerun-triggers: [mtime] # digests decide what is out of date, and withdraw those jobs' receipts
rerun-incomplete: true
nolock: true # each study has a lock of its own, which a kill releases
scheduler: greedy
quiet: [rules, progress, host, reason]
