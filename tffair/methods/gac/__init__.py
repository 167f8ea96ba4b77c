"""GAC: the group-adaptive classifier, which gives each group its own kernel masks and gates."""
