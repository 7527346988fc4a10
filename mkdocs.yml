site_name: jaxem
site_description: Expectation-Maximization in JAX
strict: true
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: readthedocs
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 2
            members: false
            show_bases: false
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
nav:
  - index.md
  - Using it:
      - fitting.md
      - models.md
      - sequences.md
      - grammars.md
      - algorithms.md
      - combinations.md
      - large-data.md
      - gpu.md
      - command.md
      - plots.md
  - Building on it:
      - elbo.md
      - jax.md
      - extending.md
      - numerics.md
  - Moving to it:
      - sklearn.md
      - hmmlearn.md
  - Examples:
      - examples/regimes.md
      - examples/grammar.md
      - examples/von-mises.md
      - examples/experts.md
      - examples/random-effects.md
      - examples/encoder.md
  - Speed:
      - benchmarks.md
      - sweep.md
  - API:
      - api/fitting.md
      - api/models.md
      - api/algorithms.md
      - api/analysis.md
      - api/modules.md
  - architecture.md
  - changelog.md
