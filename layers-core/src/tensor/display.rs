//! Printing tensors.

use std::fmt;

use super::Tensor;
use crate::device::{DType, Device};
use crate::error::{Result, ensure};

/// A tensor of more elements shows only the edges of each axis.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE_WIDTH: usize = 100;

/// The shape, the dtype and any GPU, without the values.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let symbolic = if self.is_symbolic() { ", symbolic" } else { "" };
        let device =
            if self.device() == Device::Cpu { String::new() } else { format!(", {}", self.device()) };
        write!(f, "Tensor({}, {}{device}{symbolic})", self.0.shape, self.dtype())
    }
}

/// The values in aligned rows, and then the shape and dtype. A large tensor shows its edges. Floats
/// have 4 decimals, or as many as `{:.2}` asks for.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Ok(grid) = Grid::of(self, f.precision().unwrap_or(4)) {
            grid.write(f, 0, &grid.cells)?;
            f.write_str("\n")?;
        }
        write!(f, "{self:?}")
    }
}

/// The elements that are shown, as text of one width.
struct Grid {
    cells: Vec<String>,
    /// Each axis's shown size, and whether its middle is left out.
    axes: Vec<(usize, bool)>,
}

impl Grid {
    fn of(tensor: &Tensor, decimals: usize) -> Result<Self> {
        let (sizes, numel) = (tensor.sizes()?, tensor.numel().size()?);
        let shown_size = |&size: &usize| {
            if numel > THRESHOLD && size > 2 * EDGE { (2 * EDGE, true) } else { (size, false) }
        };
        let axes: Vec<_> = sizes.iter().map(shown_size).collect();
        let count: usize = axes.iter().map(|axis| axis.0).product();
        ensure!(
            (1..=100 * THRESHOLD).contains(&count) && axes.len() <= 64,
            Value,
            "there is nothing readable to show"
        );
        let mut shown = tensor.detach();
        for (axis, _) in (0..).zip(&axes).filter(|(_, (_, is_cut))| *is_cut) {
            shown = Tensor::cat(
                &[shown.narrow(axis, 0, EDGE)?, shown.slice(axis, -EDGE.cast_signed()..)?],
                axis,
            )?;
        }
        let shown = shown.to_device(Device::Cpu)?;
        let cells: Vec<String> = match shown.dtype() {
            DType::Bool => shown.to_vec::<bool>()?.iter().map(bool::to_string).collect(),
            DType::I64 | DType::U8 => {
                shown.to_dtype(DType::I64)?.to_vec::<i64>()?.iter().map(i64::to_string).collect()
            }
            _ => floats(&shown.to_dtype(DType::F64)?.to_vec()?, decimals),
        };
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        Ok(Self { cells: cells.iter().map(|cell| " ".repeat(width - cell.len()) + cell).collect(), axes })
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, axis: usize, cells: &[String]) -> fmt::Result {
        let Some(&(size, is_cut)) = self.axes.get(axis) else { return f.write_str(&cells[0]) };
        let inner_axes = self.axes.len() - axis - 1;
        let per_line =
            if inner_axes == 0 { (LINE_WIDTH.saturating_sub(axis) / (cells[0].len() + 2)).max(1) } else { 1 };
        let line_break = format!(",{}{}", "\n".repeat(inner_axes.clamp(1, 2)), " ".repeat(axis + 1));
        f.write_str("[")?;
        for (i, part) in cells.chunks(cells.len() / size).enumerate() {
            let separator = if i % per_line == 0 { &line_break } else { ", " };
            match i {
                0 => {}
                EDGE if is_cut => write!(f, "{separator}...{separator}")?,
                _ => f.write_str(separator)?,
            }
            self.write(f, axis + 1, part)?;
        }
        f.write_str("]")
    }
}

/// One notation for all: scientific if the largest would be long, or would look like zero.
fn floats(values: &[f64], decimals: usize) -> Vec<String> {
    let largest =
        values.iter().filter(|value| value.is_finite()).fold(0.0, |largest, value| value.abs().max(largest));
    let scientific = largest != 0.0 && !(1e-2..1e8).contains(&largest);
    let decimals = decimals.min(100);
    values
        .iter()
        .map(|value| if scientific { format!("{value:.decimals$e}") } else { format!("{value:.decimals$}") })
        .collect()
}
