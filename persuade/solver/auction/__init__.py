"""The method for auctions: column generation over a grid of bids that refines itself."""
