#!/bin/sh
# Fails unless every gate passes. The history is printed either way.
evalbus run eval.yaml --label "build=$BUILD" --out results
status=$?
evalbus runs history --name nightly --label branch=main --last 14
exit $status
