"""Remedies that change the scores of a frozen encoder. They are small parts, which combine.

To add a part, subclass `base.Part`, as `geometry.Centring` does, and list it in `remedy.BUILT_IN_PARTS`.
"""
