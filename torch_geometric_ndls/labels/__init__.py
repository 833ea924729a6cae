"""What is predicted: classes, several labels or amounts."""
