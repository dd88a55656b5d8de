"""Train breast-imaging models, and promote them only on external evidence."""
