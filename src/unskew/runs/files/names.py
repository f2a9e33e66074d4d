"""The files that runs and comparisons keep in their folders."""

SUMMARY, CONFIG, REPORT = "summary.json", "config.toml", "report.html"
METRICS, MODEL, CHECKPOINT = "metrics.jsonl", "model.safetensors", "checkpoint"
STATEMENT = "privacy.md"
SITE = "site.json"  # marks a real site's state folder
