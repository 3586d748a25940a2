# From the top of a checkout: micromamba create -f environment.yml
name: probeworks
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.15
  - pip
  - pip: # Snakemake is not on conda-forge
      - -r requirements.txt
      - .
