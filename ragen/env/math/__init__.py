"""What MetaMathQA and GSM8K share: their problems, and how an answer is read and checked."""
