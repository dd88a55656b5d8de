"""`mastos patients`: one page a patient, across tasks."""
