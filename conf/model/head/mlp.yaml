hidden: [512, 256]
