"""How far tissue is from the source domain: the Domain Shift Metric and a verdict."""
