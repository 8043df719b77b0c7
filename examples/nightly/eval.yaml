name: nightly
labels: {branch: "${BRANCH}"}
models:
  - {name: support-bot, url: "${MODEL_URL}", model: "${BUILD}"}
tasks:
  - {name: faq, files: [faq.jsonl], metrics: [accuracy]}
gates:
  - {figure: accuracy.accuracy, not_worse_than: {labels: {branch: main}}, margin: 0.02}
  - {figure: accuracy.accuracy, category: billing, min: 0.8}
  - {figure: usage.latency_p95, max: 30}
