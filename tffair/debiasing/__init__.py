"""Fits a remedy to a frozen encoder's scores, and sets its thresholds. `run` takes these steps in turn:

1. `inputs` opens the system and its data, and `splitting` divides the people, giving a `fitting_set`.
2. `choosing` compares candidate remedies by `cross_fitting`.
3. `fitting` fits the chosen one, with its `shift_sizes` and its `condition_discount`.
4. `thresholds` sets the served thresholds. `tuning` and `int8` may try another encoder.
5. `testing`, `levers` and `verdict` compare it with the original, and `reporting` makes the report of that.

`ranking` serves `compare`, and `trained_encoders` serves `train`.
"""
