# A second, larger encoder for the messages that the first is unsure of, and no language model.
#     triage fit tickets.csv --policy examples/policy.yaml --out my-router
max_error: 0.02
# A policy inherits nothing from the presets, so these three repeat theirs.
clean_mail: true
park: [auto_replies, bounces, own_notes]
early_exit: 0.98
tiers:
  - name: small
    kind: head
  - name: medium
    kind: head
    encoder: sentence-transformers/all-mpnet-base-v2
    ngrams: false
