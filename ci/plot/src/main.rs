//! Draws a line plot. Standard input has a point on each line, such as `["series", 1, 96.5]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use plotters::prelude::*;

/// Told apart by people with any common form of colour blindness.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 90, 160), RGBColor(86, 180, 233), RGBColor(190, 70, 0), RGBColor(230, 159, 0)];

#[derive(Parser)]
#[command(about)]
struct Arguments {
    /// The SVG file to write
    out: PathBuf,
    /// What the horizontal axis shows
    x: String,
    /// What the vertical axis shows
    y: String,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut series = BTreeMap::<String, Vec<(f64, f64)>>::new();
    for point in serde_json::Deserializer::from_reader(std::io::stdin()).into_iter() {
        let (name, x, y) = point?;
        series.entry(name).or_default().push((x, y));
    }
    let (right, top) =
        series.values().flatten().fold((0.0, 0.0), |most, &(x, y)| (x.max(most.0), y.max(most.1)));

    let area = SVGBackend::new(&arguments.out, (720, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..right, 0.0..1.03 * top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc(arguments.x)
        .y_desc(arguments.y)
        .draw()?;
    for ((name, points), colour) in series.into_iter().zip(COLOURS.into_iter().cycle()) {
        let style = colour.filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points, style).point_size(3))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::MiddleRight)
        .label_font(("sans-serif", 16))
        .draw()?;
    Ok(area.present()?)
}
