# Run this file with: evalbus run eval.yaml
# The two models below are examples. Their answers were written for this demo and are read from
# answers.jsonl, so it needs no key, network or server, and its figures describe no real model.
name: quickstart
description: Short questions in English and Chinese, with example answers

models:
  - name: example-careful
    protocol: offline
    answers: answers.jsonl
    field: careful
  - name: example-hasty
    protocol: offline
    answers: answers.jsonl
    field: hasty
  # To try a real model, point these lines at any OpenAI-compatible endpoint:
  # - name: my-model
  #   url: http://localhost:8000/v1
  #   model: Qwen/Qwen3-8B
  #   api_key: ${MY_MODEL_KEY}
  #   params: {temperature: 0}
  #   prompt: "Reply with the answer alone, in the language of the question. {{ input }}"

tasks:
  - name: questions
    files: [questions.jsonl]
    metrics: [accuracy, f1]

# A gate that does not pass makes the command exit with status 1.
gates:
  - {figure: accuracy.accuracy, model: example-careful, min: 0.8}
