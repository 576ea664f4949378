"""The max under constraints, by an interior-point method on fixed scenarios.

`terms` are the user's functions with derivatives, and `measures` turn a term's scenarios into one
number. A `program` joins them over one vector of actions, which `interior` solves, and `integers`
if some are whole. `scenariowise` solves the recourse of many scenarios at once.
"""
