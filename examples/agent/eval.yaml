# An agent at a library's lending desk. Start `python server.py`, then run this file.
name: lending-desk
models:
  - {name: stand-in, url: "http://127.0.0.1:9100/v1"}   # served by server.py; put your own model here
tasks:
  - name: lending
    files: [requests.jsonl]
    prompt:
      system: >-
        You work at a library's lending desk. Look a book up before you lend it.
        Never lend a book that is out, or one that is for reference only.
    fields: {turns: turns}
    environment: {mcp: "http://127.0.0.1:9100/mcp", setup: reset, verify: grade, better: higher}
    max_calls: 10
