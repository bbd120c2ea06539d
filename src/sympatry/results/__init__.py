"""What a fit returns: labelled tables, predictions and files."""
