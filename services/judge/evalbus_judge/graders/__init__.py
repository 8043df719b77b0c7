"""Graders: each gives a judge's score for one answer or pair, and calls the judge as it needs."""
