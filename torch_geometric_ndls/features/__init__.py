"""The input stage that both methods share."""
