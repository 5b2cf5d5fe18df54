site_name: labtrials
strict: true
hooks: [mkdocs_hooks.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true}}]
validation: {anchors: warn}
nav:
  - index.md
  - Recipes:
      - recipes.md
      - notebooks/recipe_competition.md
      - notebooks/recipe_pytorch.md
      - notebooks/recipe_script.md
      - notebooks/recipe_ablation.md
  - Getting in: [magic.md, spaces.md, scores.md, libraries.md, scripts.md, coming-from.md]
  - Searching: [search.md, pruning.md, objectives.md, dashboard.md]
  - Getting out: [trials.md, results.md, blending.md]
  - Keeping it safe: [storage.md, long-runs.md, supervision.md, files.md, clusters.md]
  - Looking up: [reference.md, troubleshooting.md, benchmarks.md, CHANGELOG.md]
  - The project: [architecture.md, CONTRIBUTING.md]
