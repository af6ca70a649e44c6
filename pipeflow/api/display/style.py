"""Styles for notebooks. Text inherits its colour and lines are translucent, so that light and dark themes both work."""

STYLE = """<style>
.pipeflow p { margin: 0.2em 0; }
.pipeflow i, .pipeflow small { opacity: 0.75; font-style: normal; font-weight: normal; }
.pipeflow pre { margin: 0.2em 0; padding: 0.4em 0.8em; border-left: 3px solid #3b8ed0; background: #8881;
  color: inherit; white-space: pre-wrap; font-family: monospace; }
.pipeflow table { border-collapse: collapse; color: inherit; table-layout: auto; margin: 0; }
.pipeflow table tr { background: none !important; }
.pipeflow table td, .pipeflow table th { border-bottom: 1px solid #8885; padding: 0.3em 0.8em;
  text-align: left !important; vertical-align: top; max-width: 32em; overflow-wrap: break-word; }
.pipeflow table img { display: inline-block; margin: 2px 2px 0 0; image-rendering: pixelated; }
</style>"""
