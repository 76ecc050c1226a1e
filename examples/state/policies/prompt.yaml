role: You help the customers of a shop.
