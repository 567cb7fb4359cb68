"""The operator corpus: small models that between them run nearly every CPU kernel of an ORT build."""
