site_name: pg-agents
theme:
  name: material
  font: false  # the pages load nothing from elsewhere
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            heading_level: 3
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
validation:
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - choosing.md
  - Methods:
      - methods/reinforce.md
      - methods/baselines.md
      - methods/actor-critic.md
      - methods/all-actions.md
      - methods/natural-gradient.md
      - methods/grpo.md
      - methods/gradient-bandit.md
      - methods/action-values.md
      - methods/a2c.md
      - methods/trpo.md
      - methods/ppo.md
      - methods/off-policy.md
      - methods/dqn.md
      - methods/td3.md
      - methods/sac.md
      - methods/search.md
  - policies.md
  - environments.md
  - exact-analysis.md
  - comparing.md
  - results.md
  - command-line.md
  - lecture.md
  - from-sb3.md
  - wrappers.md
  - extending.md
  - architecture.md
  - performance.md
  - formats.md
  - api.md
  - changelog.md
