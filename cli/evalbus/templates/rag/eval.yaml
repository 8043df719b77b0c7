# Run this file with: evalbus run eval.yaml
# Two versions of a made-up help desk for a bicycle rental. What they retrieved and answered was
# written for this demo and is read from logs.jsonl, so it needs no key, network or server, and its
# figures describe no real system.
name: rag
description: A help desk's retrieval and citations, in English and Chinese, with example answers

models:
  - name: example-keywords
    protocol: offline
    answers: logs.jsonl
    field: $.keywords.answer
    capture:
      ids: $.keywords.passages[*].id
      contexts: $.keywords.passages[*].text
  - name: example-reranked
    protocol: offline
    answers: logs.jsonl
    field: $.reranked.answer
    capture:
      ids: $.reranked.passages[*].id
      contexts: $.reranked.passages[*].text
  # To try your own application, describe its request and its reply:
  # - name: my-app
  #   protocol: custom
  #   url: http://localhost:8080/ask
  #   body: {question: "{{ input }}"}
  #   answer_path: $.answer
  #   capture:
  #     ids: $.passages[*].id
  #     contexts: $.passages[*].text

tasks:
  - name: help-desk
    files: [questions.jsonl]
    metrics:
      - {name: retrieval, retrieved: captured.ids, relevant: relevant, k: 2}
      - {name: citations, sources: captured.ids, relevant: relevant}
    # With a model at hand, also check each claim of an answer against its passages:
    # judges:
    #   - label: grounded
    #     model: {name: my-judge, url: "http://localhost:8000/v1", params: {temperature: 0}}
    #     method: claims
    #     context: [captured.contexts]
