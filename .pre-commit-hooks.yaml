- id: greenflag-check
  name: greenflag check
  description: Find what would go wrong with each job.toml whose folder holds a changed file.
  entry: python -m greenflag.cli.hook
  language: python
  files: '(\.py|\.ipynb|(^|/)job\.toml|requirements[^/]*\.txt)$'
  require_serial: true
