"""What each socket may hear and do, and so whom a message is for."""
