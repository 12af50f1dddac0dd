"""`replay --report`: a backtest as one HTML file."""
