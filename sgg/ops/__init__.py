"""Quicker forms of some of torch's layers."""
