//! Draws latency and bandwidth against message size.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::Series;
use super::workload::Workload;
use crate::format;

/// Told apart by people with the common kinds of colour blindness.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

type AxisLabel = fn(f64) -> String;

/// Points of the base-2 logarithm of the size and a value.
struct Curve {
    label: String,
    style: ShapeStyle,
    points: Vec<(f64, f64)>,
}

/// Finds what would spoil the plot before the measuring begins.
pub(super) fn check(path: &Path, chosen: &[Workload]) -> Result<()> {
    ensure!(
        chosen.is_empty() || chosen.iter().any(Workload::is_plain),
        "--plot draws latency and stream workloads; add one of those"
    );
    let shown = path.display();
    let is_svg = path.extension().is_none_or(|it| it.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "the plot is SVG, so name it .svg rather than {shown}");
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "cannot write {shown}: its folder does not exist");
    Ok(())
}

pub(super) fn draw(all: &[Series], path: &Path) -> Result<()> {
    let (mut latency, mut bandwidth) = (Vec::new(), Vec::new());
    for (series, colour) in all.iter().zip(COLOURS.iter().cycle()) {
        let curve =
            |label: &str, style, kind: &str, value: fn(usize, &super::Measured) -> Option<f64>| {
                let rows = series.rows.iter().filter(|(workload, _)| workload.kind.name == kind);
                let point = |(it, measured): &(Workload, _)| {
                    Some(((it.size as f64).log2(), value(it.size, measured)?))
                };
                let mut points: Vec<_> = rows.filter_map(point).collect();
                points.sort_by(|a, b| a.0.total_cmp(&b.0));
                let label = format!("{} {label}", series.transport);
                (!points.is_empty()).then_some(Curve { label, style, points })
            };
        let (solid, faint) = (colour.stroke_width(2), colour.mix(0.4).stroke_width(1));
        latency.extend(curve("median", solid, "latency", |_, it| {
            Some(it.spread.map_or(it.per_message, |it| it.median))
        }));
        latency.extend(curve("99th percentile", faint, "latency", |_, it| Some(it.spread?.p99)));
        bandwidth.extend(curve("", solid, "stream", |size, it| {
            Some(size as f64 * 1e9 / it.per_message)
        }));
    }
    let panels: [(_, _, AxisLabel); 2] = [
        ("One-way latency (lower is better)", latency, format::time),
        ("Streaming bandwidth (higher is better)", bandwidth, format::bandwidth),
    ];
    let panels: Vec<_> = panels.into_iter().filter(|(_, curves, _)| !curves.is_empty()).collect();

    let mut svg = String::new();
    {
        let canvas =
            SVGBackend::with_string(&mut svg, (560 * panels.len() as u32, 420)).into_drawing_area();
        canvas.fill(&WHITE)?;
        for (area, (title, curves, label)) in
            canvas.split_evenly((1, panels.len())).iter().zip(panels)
        {
            draw_panel(area, title, curves, label)?;
        }
        canvas.present()?;
    }
    std::fs::write(path, svg).with_context(|| format!("writing the plot to {}", path.display()))
}

fn draw_panel(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    title: &str,
    curves: Vec<Curve>,
    label: AxisLabel,
) -> Result<()> {
    let bounds = |of: fn(&(f64, f64)) -> f64| {
        let values = curves.iter().flat_map(|curve| &curve.points).map(of);
        values.fold((f64::MAX, f64::MIN), |(low, high), it| (low.min(it), high.max(it)))
    };
    let ((left, right), (low, high)) = (bounds(|point| point.0), bounds(|point| point.1));
    let decades = 10f64.powf(low.log10().floor())..10f64.powf(high.log10().floor() + 1.0);
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(72)
        .build_cartesian_2d(left.floor() - 1.0..right.ceil() + 1.0, decades.log_scale())?;
    let power_of_two =
        |x: &f64| if x.fract() == 0.0 { format::size(x.exp2() as usize) } else { String::new() };
    (chart.configure_mesh().max_light_lines(0).bold_line_style(BLACK.mix(0.1)))
        .label_style(("sans-serif", 14))
        .x_desc("message size")
        .x_label_formatter(&power_of_two)
        .y_label_formatter(&|&y| label(y))
        .draw()?;
    for Curve { label, style, points } in curves {
        let line = chart.draw_series(
            LineSeries::new(points, style.filled()).point_size(style.stroke_width + 1),
        )?;
        line.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 14));
    Ok(legend.background_style(WHITE.mix(0.8)).draw()?)
}
