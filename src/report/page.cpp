#include "report/page.h"

namespace plait::report {
namespace {

// The hues are Okabe and Ito's, which colour-blind readers can tell apart. A class sets `color`,
// so that it serves a chart's marks and their key alike.
constexpr std::string_view style_sheet = R"(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2230; --faint: #5b6575;
  --rule: #e2e5ea; --grey: #b4bbc7; --blue: #0072b2; --red: #c45400; --sky: #56b4e9;
  --orange: #e69f00; --green: #009e73; --pink: #cc79a7; --yellow: #f0e442 }
@media (prefers-color-scheme: dark) { :root { --page: #101318; --card: #191e26; --ink: #e6e9ef;
  --faint: #9aa4b4; --rule: #2c333f; --grey: #596374; --blue: #56b4e9; --red: #f0883e } }
* { box-sizing: border-box; margin: 0 }
body { max-width: 1082px; margin: auto; padding: 28px 20px; background: var(--page);
  color: var(--ink); font: 14px/1.45 Inter, system-ui, sans-serif; overflow-wrap: anywhere;
  font-variant-ligatures: none; print-color-adjust: exact }
h1 { font-size: 26px; line-height: 1.25; letter-spacing: -.01em }
h2 { font-size: 15px; margin-bottom: 6px }
dt, th, small, .kind, .note, .legend { color: var(--faint); font-size: 13px; font-weight: 400 }
.facts { display: flex; flex-wrap: wrap; gap: 2px 20px; margin: 6px 0 16px; font-size: 13px }
.facts dt, .facts dd { display: inline }
.row { display: flex; flex-wrap: wrap; gap: 0 12px }
.row > section { flex: 1 1 400px; min-width: 0 }
section, .figure { margin-bottom: 12px; padding: 14px 20px; overflow-x: auto;
  background: var(--card); border: 1px solid var(--rule); border-radius: 10px }
.figure { flex: 1 1 160px }
.figure b { display: block; font-size: 24px; font-weight: 600; line-height: 1.3 }
.note { margin-top: 6px }
.warning { margin: 8px 0; padding: 2px 10px; border-left: 3px solid var(--red) }
.legend { display: flex; flex-wrap: wrap; gap: 0 16px; margin-bottom: 4px }
.legend i { display: inline-block; width: 14px; height: 10px; margin-right: 6px;
  background: currentColor }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 16px 5px 0; text-align: left; vertical-align: baseline; white-space: nowrap }
td { border-top: 1px solid var(--rule) }
td:last-child { width: 100%; min-width: 200px; padding-right: 0; white-space: normal }
.number { text-align: right }
.bar { height: 10px; background: var(--blue) }
code { font: 12px ui-monospace, monospace }
code span { display: inline-block }

svg { display: block; width: 100%; fill: currentColor }
svg.wide { min-width: 760px }
text { fill: var(--faint); font-size: 12px }
text.heading { fill: var(--ink); font-weight: 600 }
text.straggler { fill: var(--red); font-weight: 600 }
text.task { fill: #10141a; font-size: 11px; text-anchor: middle; pointer-events: none }
.grid { stroke: var(--rule) }
.line, .level { fill: none; stroke: currentColor; stroke-width: 1.75; stroke-linejoin: round }
.level { stroke-width: 1.25; stroke-dasharray: 6 4 }
.level.peak { stroke-dasharray: 2 3 }
.range { opacity: .3 }
.hidden:not(:hover) { opacity: 0 }
.held-out .line { stroke-dasharray: 5 3 }
.held-out circle { fill: var(--card); stroke: currentColor; stroke-width: 2 }
.lane { shape-rendering: crispEdges }
.measured { color: var(--blue) }
.held-out, .budget { color: var(--red) }
.expected { color: var(--faint) }
.peak { color: var(--ink) }
.forward, .weights { color: var(--sky) }
.backward, .activations { color: var(--orange) }
.weight, .optimizer { color: var(--green) }
.update { color: var(--pink) }
.gradients { color: var(--yellow) }
.wait, .overhead { color: var(--grey) }
.wait { opacity: .45 }
.transfer { color: var(--faint) }
.legend :is(.measured, .transfer) { height: 3px; vertical-align: middle }
.legend :is(.expected, .held-out, .level) { height: 0; border-top: 2px dashed; background: none;
  vertical-align: middle }
.legend .peak { border-top-style: dotted }
)";

}  // namespace

Html page(std::string_view kind, const ReportSubject& subject, const Html& figures,
          const Html& sections) {
  Html facts;
  for (const auto& [name, value] : subject.facts) {
    facts += html("<div><dt>{}</dt> <dd>{}</dd></div>\n", name, value);
  }
  return html(R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title>
<style>{1}</style>
</head>
<body>
<header><p class="kind">Plait · {2}</p><h1>{0}</h1><dl class="facts">{3}</dl></header>
<main>
<div class="row">{4}</div>
{5}</main>
</body>
</html>
)",
              subject.title, Html{std::string(style_sheet)}, kind, facts, figures, sections);
}

Html figure(std::string_view name, std::string_view value, std::string_view remark) {
  return html("<p class=\"figure\"><small>{}</small> <b>{}</b> <small>{}</small></p>\n", name,
              value, remark);
}

Html section(std::string_view heading, const Html& body) {
  return html("<section><h2>{}</h2>\n{}</section>\n", heading, body);
}

Html key(std::string_view style, std::string_view meaning) {
  return html(R"(<span><i class="{}"></i>{}</span>)", style, meaning);
}

Html legend(const Html& keys) { return html("<p class=\"legend\">{}</p>\n", keys); }

Html note(std::string_view words) { return html("<p class=\"note\">{}</p>\n", words); }

Html warning(std::string_view words) { return html("<p class=\"warning\">{}</p>\n", words); }

}  // namespace plait::report
