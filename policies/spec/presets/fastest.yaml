clean_mail: true
park: [auto_replies, bounces, own_notes]
shortlist:
  prune: true
tiers:
  - name: small
    kind: head
early_exit: 0.98
