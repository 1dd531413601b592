//! Turns the results of `testing/peers/run` into a Markdown page and a plot.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::row::number;

const TRANSPORTS: [&str; 4] = ["shm", "tcp", "psm2", "ucx"];
const GROUPS: [&str; 5] = ["basic", "apps", "collectives", "windows", "rows"];
const MET: RGBColor = RGBColor(0, 114, 178);
const SHORT: RGBColor = RGBColor(213, 94, 0);
const OWNED: RGBColor = RGBColor(240, 190, 40);

/// The further speed-ups in a table: a title, and who is faster than whom, by name or role.
const RATIOS: [(&str, &str, &str); 7] = [
    ("owned ×", "owned", "peer"),
    ("queue ×", "queue", "peer"),
    ("blocking ×", "blocking", "peer"),
    ("async ×", "async", "peer"),
    ("via-ofi ×", "via-ofi", "libfabric"),
    ("via-ompi ×", "via-ompi", "openmpi"),
    ("over tuned ×", "ours", "tuned"),
];

/// The results of one group on one transport.
#[derive(Debug, Default)]
struct Table {
    transport: &'static str,
    group: &'static str,
    hand_off: f64,
    versions: String,
    /// Each with its role.
    runners: Vec<(String, String)>,
    workloads: Vec<Workload>,
}

#[derive(Debug)]
struct Workload {
    name: String,
    target: f64,
    /// Nanoseconds a message for each runner; NaN where there is no sample.
    times: Vec<f64>,
}

impl Table {
    fn parse(transport: &'static str, group: &'static str, text: &str) -> Result<Self> {
        let mut table = Self { transport, group, ..Self::default() };
        for line in text.lines() {
            match Vec::from_iter(line.split('\t'))[..] {
                ["hand-off", nanoseconds] => table.hand_off = nanoseconds.parse()?,
                ["versions", versions] => table.versions = versions.into(),
                ["runner", name, role] => table.runners.push((name.into(), role.into())),
                ["workload", name, target, ref times @ ..]
                    if times.len() == table.runners.len() =>
                {
                    let times = times.iter().map(|it| it.parse()).collect::<Result<_, _>>()?;
                    table.workloads.push(Workload {
                        name: name.into(),
                        target: target.parse()?,
                        times,
                    });
                }
                _ => bail!("`{line}` is not a line of results"),
            }
        }
        Ok(table)
    }

    /// The least time among the runners with this name or role.
    fn best(&self, workload: &Workload, who: &str) -> f64 {
        let times = self.runners.iter().zip(&workload.times);
        let theirs = times.filter(|((name, role), _)| name == who || role == who);
        theirs.fold(f64::NAN, |best, (_, &time)| best.min(time))
    }

    fn speed_up(&self, workload: &Workload) -> f64 {
        self.best(workload, "peer") / self.best(workload, "ours")
    }

    /// The title and the cells of each column of figures that has a sample.
    fn columns(&self) -> Vec<(&str, Vec<f64>)> {
        let each = |cell: &dyn Fn(&Workload) -> f64| self.workloads.iter().map(cell).collect();
        let ratios = RATIOS.map(|(title, ours, theirs)| {
            (title, each(&|it| self.best(it, theirs) / self.best(it, ours)))
        });
        let peers = self.runners.iter().filter(|(_, role)| role == "peer").map(|it| &*it.0);
        let times =
            peers.chain(["bare", "tagwire"]).map(|who| (who, each(&|it| self.best(it, who))));
        let mut columns: Vec<(_, Vec<_>)> = ratios.into_iter().chain(times).collect();
        columns.retain(|(_, cells)| cells.iter().any(|cell| !cell.is_nan()));
        columns
    }

    fn markdown(&self) -> String {
        let Self { transport, group, hand_off, .. } = self;
        let columns = self.columns();
        let mut text = format!(
            "### {transport}, {group}, at a hand-off of {hand_off:.0} ns\n\n\
             | Workload | Speed-up | Target |{}\n|---|--:|--:|{}\n",
            String::from_iter(columns.iter().map(|(title, _)| format!(" {title} |"))),
            "--:|".repeat(columns.len())
        );
        let cell = |value: f64| if value.is_nan() { "-".into() } else { number(value) };
        for (row, workload @ Workload { name, target, .. }) in self.workloads.iter().enumerate() {
            let speed_up = self.speed_up(workload);
            let remark = if speed_up < *target { " (short)" } else { "" };
            let rest =
                String::from_iter(columns.iter().map(|it| format!(" {} |", cell(it.1[row]))));
            let _ =
                writeln!(text, "| `{name}` | **{}**{remark} | {target} |{rest}", cell(speed_up));
        }
        text
    }
}

/// Reads each `TRANSPORT-GROUP.tsv` in `folder`, and writes `results.md` and `speed-up.svg` there.
pub(crate) fn report(folder: &Path) -> Result<()> {
    let mut tables = Vec::new();
    for (group, transport) in GROUPS.into_iter().flat_map(|group| TRANSPORTS.map(|it| (group, it)))
    {
        let path = folder.join(format!("{transport}-{group}.tsv"));
        if path.exists() {
            let table = Table::parse(transport, group, &std::fs::read_to_string(&path)?);
            tables.push(table.with_context(|| format!("reading {}", path.display()))?);
        }
    }
    ensure!(!tables.is_empty(), "{} holds no results", folder.display());
    let page = format!(
        "Columns marked × are speed-ups, and those after them nanoseconds. Installed: {}.\n\n{}",
        tables[0].versions,
        Vec::from_iter(tables.iter().map(Table::markdown)).join("\n")
    );
    println!("\n{page}");
    for (name, text) in [("results.md", page), ("speed-up.svg", plot(&tables)?)] {
        let path = folder.join(name);
        std::fs::write(&path, text).with_context(|| format!("writing {}", path.display()))?;
        println!("wrote {}", path.display());
    }
    Ok(())
}

/// A bar for each row, from 1x, on an axis of base-2 logarithms.
fn plot(tables: &[Table]) -> Result<String> {
    let rows = Vec::from_iter(tables.iter().flat_map(|table| {
        let row = move |it| (table, it, table.speed_up(it).log2());
        table.workloads.iter().map(row)
    }));
    let owned = |table: &Table, it| (table.best(it, "peer") / table.best(it, "owned")).log2();
    let ends =
        || rows.iter().flat_map(|&(table, it, end)| [end, it.target.log2(), owned(table, it)]);
    let (low, high) = (ends().fold(-1.0, f64::min) - 0.1, ends().fold(1.0, f64::max) + 0.1);
    let font = |side| TextStyle::from(("sans-serif", 16)).pos(Pos::new(side, VPos::Center));

    let mut svg = String::new();
    {
        let size = (820, 130 + 22 * rows.len() as u32);
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&canvas)
            .margin_top(76)
            .margin_left(210)
            .margin_right(80)
            .x_label_area_size(54)
            .build_cartesian_2d(low..high, -(rows.len() as f64)..0.0)?;
        let times =
            |x: &f64| if x.fract() == 0.0 { format!("{}x", x.exp2()) } else { String::new() };
        (chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1)))
        .label_style(("sans-serif", 16))
        .x_labels((high - low) as usize + 2)
        .x_label_formatter(&times)
        .x_desc("speed-up (higher is better)")
        .draw()?;
        for (index, &(table, workload, end)) in rows.iter().enumerate() {
            let (y, target) = (-0.5 - index as f64, workload.target.log2());
            if end.is_finite() {
                let colour = if end >= target { MET } else { SHORT };
                chart.draw_series([Rectangle::new(
                    [(0.0, y - 0.3), (end, y + 0.3)],
                    colour.filled(),
                )])?;
            }
            let mark = [(target, y - 0.45), (target, y + 0.45)];
            chart.draw_series([PathElement::new(mark, BLACK.stroke_width(3))])?;
            let dot = Some(owned(table, workload)).filter(|it| it.is_finite());
            chart.draw_series(dot.map(|x| Circle::new((x, y), 4, OWNED.filled())))?;
            let (left, height) = chart.backend_coord(&(low, y));
            let name = format!("{} {}", table.transport, workload.name);
            canvas.draw_text(&name, &font(HPos::Right), (left - 8, height))?;
            let value = if end.is_finite() { number(end.exp2()) + "x" } else { "no sample".into() };
            canvas.draw_text(&value, &font(HPos::Right), (size.0 as i32 - 16, height))?;
        }
        let even = [(0.0, 0.0), (0.0, -(rows.len() as f64))];
        chart.draw_series([PathElement::new(even, BLACK.mix(0.6))])?;

        let title = "tagwire against the fastest peer with default settings";
        canvas.draw_text(title, &("sans-serif", 22).into(), (190, 14))?;
        for (x, width, colour, label) in [
            (190, 20, MET, "meets its target"),
            (360, 20, SHORT, "falls short"),
            (500, 3, BLACK, "target"),
        ] {
            canvas.draw(&Rectangle::new([(x, 47), (x + width, 61)], colour.filled()))?;
            canvas.draw_text(label, &font(HPos::Left), (x + width + 6, 54))?;
        }
        canvas.draw(&Circle::new((600, 54), 4, OWNED.filled()))?;
        canvas.draw_text("with owned buffers", &font(HPos::Left), (610, 54))?;
        canvas.present()?;
    }
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_and_unsampled_rows_are_reported_too() {
        let _watchdog = tagwire_testkit::watchdog();
        let results = "hand-off\t60\nrunner\ta\tpeer\nrunner\tb\tpeer\nrunner\tc\ttuned\n\
            runner\ttagwire\tours\nrunner\towned\tstyle\nworkload\twon:8\t1.5\t300\t200\t150\t100\t160\n\
            workload\tlost:8\t1\t50\tnan\tnan\t100\t200\nworkload\tempty:8\t1\t50\t50\t50\tnan\tnan\n";
        let table = Table::parse("shm", "basic", results).unwrap();
        let page = table.markdown();
        assert!(page.contains("| `won:8` | **2.00** | 1.5 | 1.25 | 1.50 | 300 |"), "{page}");
        assert!(page.contains("| `lost:8` | **0.500** (short) | 1 | 0.250 | - | 50.0 |"), "{page}");
        assert!(page.contains("| Target | owned × | over tuned × | a | b | tagwire |"), "{page}");
        let svg = plot(&[table]).unwrap();
        assert!(["2.00x", "0.500x", "no sample"].iter().all(|it| svg.contains(it)));
        assert!(Table::parse("shm", "basic", "workload\tx\t1\t2").is_err());
    }
}
