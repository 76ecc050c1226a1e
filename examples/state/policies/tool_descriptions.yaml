track_order: {description: Looks at an order.}
refund_order: {description: Handles an order.}
