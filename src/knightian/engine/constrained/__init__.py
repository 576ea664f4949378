"""Problems with constraints, or with actions that are taken in stages.

`checks` say how any decision stands against the constraints. `routes` picks the way to the best
one that meets them: `fences` for linear limits on the actions alone, `rounds` of a `fitting` by the
interior-point method, or `direct` search for whatever has no useful derivatives.
"""
