"""Scores a reply against a case, as a careful person would. It calls no model."""
