site_name: sidework
site_description: Background jobs for Python on Redis
use_directory_urls: false
exclude_docs: /extensions/

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

# With --strict, each of these warnings fails the build.
validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # Headings get the same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search:
      # Also split at dots and brackets, so that a search for a method finds `app.method(...)`.
      separator: '[\s\-,:=\[\]()"`/]+|\.(?!\d)'
  - mkdocstrings:
      enable_inventory: false
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/extensions/public_api.py]
            docstring_style: null
            filters: ["!^_"]
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Writing jobs:
          - jobs.md
          - arguments.md
          - failures.md
          - designing-jobs.md
          - long-jobs.md
          - results.md
          - extending.md
      - Coordinating jobs:
          - unique.md
          - limits.md
          - periodic.md
          - batches.md
      - Developing and testing:
          - development.md
          - testing.md
      - Integrations:
          - transactions.md
          - django.md
          - fastapi.md
          - flask.md
          - ruby.md
          - moving.md
  - Operations:
      - workers.md
      - deploy.md
      - reliability.md
      - redis.md
      - scaling.md
      - dashboard.md
      - monitoring.md
      - admin.md
      - troubleshooting.md
  - Reference:
      - reference.md
      - cli.md
      - performance.md
      - comparison.md
      - architecture.md
