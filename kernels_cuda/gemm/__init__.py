"""Matrix multiplication, and the tiles that convolutions share with it."""
