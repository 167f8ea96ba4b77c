"""DAL: decorrelated adversarial learning, which splits age from identity."""
