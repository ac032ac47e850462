"""The HTML report's stylesheet. It follows the reader's choice of light or dark."""

STYLE = """
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --text: #1b2130; --muted: #5f6879; --edge: #e2e5eb;
  --prefill: #c26a00; --decode: #0a7ea4; --queue: #8a4fd3; --cache: #1f8f5f;
  --info: #5f6879; --warning: #b07800; --critical: #cf3341; }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1219; --card: #171b25; --text: #e3e7ef; --muted: #939cae; --edge: #272d3b;
    --prefill: #ffb057; --decode: #56c8f0; --queue: #bb95f5; --cache: #63d6a0;
    --info: #939cae; --warning: #f0c350; --critical: #ff7079; } }
.prefill { --tone: var(--prefill); } .decode { --tone: var(--decode); }
.queue { --tone: var(--queue); } .cache { --tone: var(--cache); } .device { --tone: var(--muted); }
.info { --tone: var(--info); } .warning { --tone: var(--warning); } .critical { --tone: var(--critical); }
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 36px 24px; max-width: 1080px; background: var(--page); color: var(--text);
  font: 15px/1.5 Inter, system-ui, sans-serif; font-variant-numeric: tabular-nums; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 26px; letter-spacing: -.02em; line-height: 1.25; }
h2 { margin: 34px 0 12px; font-size: 18px; letter-spacing: -.01em; }
article { margin-bottom: 56px; }
p { margin: 10px 0; }
.brand { margin: 0 0 6px; color: var(--muted); font-size: 12px; font-weight: 600; letter-spacing: .08em;
  text-transform: uppercase; }
.quiet, footer { color: var(--muted); font-size: 13px; }
.tiles, .charts { display: grid; gap: 12px; margin: 12px 0; }
.tiles { grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)); margin-top: 20px; }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(400px, 100%), 1fr)); }
.tiles > div, figure, .card { margin: 0; padding: 14px 16px; background: var(--card); border: 1px solid var(--edge);
  border-radius: 10px; }
.card { margin: 12px 0; overflow-x: auto; }
.tiles b { display: block; color: var(--tone); font-size: 26px; letter-spacing: -.02em; white-space: nowrap; }
.tiles small { color: var(--muted); font-size: 12.5px; }
.tiles span, figcaption { display: block; font-size: 13px; font-weight: 600; }
.phases { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 14px; font-size: 13px; font-weight: 600; }
.phases b { color: var(--tone); }
.phases i { display: block; flex: 1 1 60px; height: 14px; overflow: hidden; background: var(--tone); }
.phases > i { border-radius: 7px; }
.phases i i { box-shadow: 2px 0 var(--card); }
.lead { padding: 10px 16px; background: var(--card); border: 1px solid var(--edge); border-radius: 4px 10px 10px 4px;
  border-left: 4px solid var(--tone, var(--decode)); }
.key { float: right; margin-left: 14px; color: var(--muted); font-weight: 400; }
.key::before { content: ""; display: inline-block; width: 14px; margin: 0 6px 4px 0;
  border-top: 2px solid var(--tone); }
.key.queue::before { border-top-style: dashed; }
svg { display: block; width: 100%; margin-top: 8px; overflow: visible; }
svg text { fill: var(--muted); font-size: 11px; }
svg circle { fill: var(--tone); }
.grid { stroke: var(--muted); opacity: .2; }
.line { fill: none; stroke: var(--tone); stroke-width: 1.8; stroke-linejoin: round; }
.line.queue { stroke-dasharray: 5 2; }
.area, .band, .cap { fill: var(--tone); }
.area { opacity: .1; } .band { opacity: .05; }
.rule { stroke: var(--tone); stroke-width: 1.5; stroke-dasharray: 3 3; }
table { width: 100%; border-collapse: collapse; font-size: 14px; }
th, td { padding: 7px 10px; text-align: right; white-space: nowrap; vertical-align: top; unicode-bidi: isolate; }
th { color: var(--muted); font-size: 12.5px; font-weight: 500; }
tr + tr td { border-top: 1px solid var(--edge); }
th:first-child, td:first-child, .words td:last-child { text-align: left; }
td:first-child { font-weight: 600; }
.words td:last-child { width: 100%; white-space: normal; }
.badge { padding: 1px 9px; border: 1px solid var(--tone); border-radius: 99px; color: var(--tone); font-size: 12px; }
h1 .badge { letter-spacing: .04em; vertical-align: middle; }
@media print { body { background: none; } figure, .card { break-inside: avoid; } }
"""
