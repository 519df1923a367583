# `make docs` builds the site in build/site. It opens from the disk, with no server or network.
site_name: nicbus
site_dir: build/site
strict: true
hooks: [docgen/site.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }
extra_css: [site/tables.css]
extra:
  polyfills: [site/iframe-worker.js]

plugins:
  - search:
      # A field such as ipam.perNamespace is found by any of its parts.
      separator: '[\s\-,:!=\[\]()"`/.]+'
  - offline

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences

nav:
  - Overview: index.md
  - concepts.md
  - tutorial.md
  - Guides:
      - guides/install.md
      - guides/upgrade.md
      - guides/from-dranet.md
      - guides/from-multus.md
      - guides/sharing.md
      - guides/ipam.md
      - guides/pools.md
      - guides/dhcp.md
      - guides/home-lab.md
      - guides/services.md
      - guides/network-policy.md
      - guides/forgery-and-rates.md
      - guides/sriov.md
      - guides/gpu-clusters.md
      - guides/verify.md
      - guides/tuning.md
      - guides/providers.md
  - Operating:
      - operating/troubleshooting.md
      - operating/monitoring.md
      - operating/security.md
      - operating/promises.md
      - operating/support.md
      - operating/performance.md
  - Reference:
      - Commands and flags: reference/commands.md
      - Config: reference/config.md
      - Chart values: reference/chart-values.md
      - Attributes: reference/attributes.md
      - Events and health: reference/events.md
      - Metrics: reference/metrics.md
  - Contributing:
      - contributing/architecture.md
      - contributing/adding-a-setting.md
      - contributing/lab.md
      - contributing/simulator.md
  - Changelog: repository/CHANGELOG.md
