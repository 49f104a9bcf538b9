"""The outputs of a run: metrics, figures, the HTML report and the video."""
