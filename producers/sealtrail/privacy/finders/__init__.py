"""The rules that find secrets and personal data in a text. `scanner` runs them in order.

| a value is known by | module |
|---|---|
| the name of its field | `field_names` looks it up in `vocabulary`, and `named_values` judges the value |
| its parent, siblings or column | `scopes`; inside a text, `formats` |
| a label before it, or a telling word near it | `labels`, `prose` |
| its shape or place | `secrets`, `personal`, `commands` |
| having been found once already | `repeats` |
"""
