use std::path::Path;

use plotters::prelude::*;

use crate::figures::Figures;
use crate::latency::{P50, P99, row};
use crate::stack::Stack;

/// In milliseconds.
const AXIS: std::ops::Range<f64> = 0.01..2000.0;

/// unstale's defaults are missing: the inline delete ends before the commit returns, and a log scale has no zero.
const LINES: [(Stack, RGBColor); 8] = [
    (Stack::PeerDefault, RGBColor(213, 94, 0)),
    (Stack::PeerTuned, RGBColor(230, 159, 0)),
    (Stack::PeerRoomy, RGBColor(204, 121, 167)),
    (Stack::Insert, RGBColor(86, 180, 233)),
    (Stack::Capture, RGBColor(0, 158, 115)),
    (Stack::Commit, RGBColor(0, 80, 170)),
    (Stack::KafkaFloor, RGBColor(60, 60, 60)),
    (Stack::Floor, RGBColor(140, 140, 140)),
];

/// Draws latency against write rate: a panel for p50 and one for p99.
pub fn draw(latency: &Figures, rates: &[u32], path: &Path) -> anyhow::Result<()> {
    let page = SVGBackend::new(path, (1000, 380)).into_drawing_area();
    page.fill(&WHITE)?;
    let (panels, legend) = page.split_horizontally(740);
    let (lowest, highest) =
        rates.iter().fold((u32::MAX, 0), |(low, high), &rate| (low.min(rate), high.max(rate)));
    let font = ("sans-serif", 15);
    for (panel, (column, title)) in panels.split_evenly((1, 2)).iter().zip([(P50, "p50"), (P99, "p99")]) {
        let across = (f64::from(lowest) * 0.8..f64::from(highest) * 1.25).log_scale();
        let mut chart = ChartBuilder::on(panel)
            .caption(format!("Commit to key gone, {title}"), ("sans-serif", 18))
            .margin(12)
            .x_label_area_size(42)
            .y_label_area_size(56)
            .build_cartesian_2d(
                across.with_key_points(rates.iter().map(|&rate| rate.into()).collect()),
                AXIS.log_scale(),
            )?;
        (chart.configure_mesh())
            .light_line_style(TRANSPARENT)
            .label_style(font)
            .x_desc("writes a second")
            .y_desc("milliseconds")
            .x_label_formatter(&|rate| format!("{rate:.0}"))
            .y_label_formatter(&|time| format!("{}", (time * 100.0).round() / 100.0))
            .draw()?;
        for (stack, colour) in LINES {
            let point =
                |&rate| Some((f64::from(rate), latency.median(row(stack, rate), column)?.max(AXIS.start)));
            let style = colour.filled().stroke_width(2);
            chart.draw_series(LineSeries::new(rates.iter().filter_map(point), style).point_size(3))?;
        }
    }
    let drawn = LINES.into_iter().filter(|(stack, _)| latency.median(row(*stack, lowest), P50).is_some());
    for (y, (stack, colour)) in (110..).step_by(26).zip(drawn) {
        legend.draw(&PathElement::new([(0, y + 6), (20, y + 6)], colour.stroke_width(3)))?;
        legend.draw(&Text::new(stack.to_string(), (26, y), font))?;
    }
    Ok(page.present()?)
}
