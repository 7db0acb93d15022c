//! Charts made of characters.

use super::series::Point;

const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BRAILLE_BLANK: u32 = 0x2800;
/// The bit of each dot in a Braille cell, by row and column.
const BRAILLE_DOTS: [[u8; 2]; 4] = [[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]];

/// Which of `cells` equal parts of 0 to 1 a share falls in.
fn cell(share: f64, cells: usize) -> usize {
    ((share * cells as f64) as usize).min(cells - 1)
}

/// Each column is the mean of its stretch of time, and blank where there is no sample.
pub fn sparkline(points: &[Point], top: f64, columns: usize) -> String {
    let columns = columns.min(points.len());
    let Some(((start, _), (end, _))) = points.first().zip(points.last()) else {
        return String::new();
    };
    let mut sums = vec![(0.0, 0.0); columns];
    for (time, value) in points {
        let (sum, count) = &mut sums[cell((time - start) / (end - start), columns)];
        (*sum, *count) = (*sum + value, *count + 1.0);
    }
    let block = |(sum, count): (f64, f64)| {
        if count == 0.0 { ' ' } else { BLOCKS[cell(sum / count / top, BLOCKS.len())] }
    };
    sums.into_iter().map(block).collect()
}

/// Rows from the top down, with the origin at the bottom left and `end` at the top right.
pub fn scatter(points: &[Point], end: Point, columns: usize, rows: usize) -> Vec<String> {
    let mut cells = vec![vec![0u8; columns]; rows];
    for (x, y) in points {
        let (x, y) = (cell(x / end.0, columns * 2), rows * 4 - 1 - cell(y / end.1, rows * 4));
        cells[y / 4][x / 2] |= BRAILLE_DOTS[y % 4][x % 2];
    }
    let glyph = |&dots: &u8| {
        if dots == 0 { ' ' } else { char::from_u32(BRAILLE_BLANK + u32::from(dots)).unwrap_or(' ') }
    };
    cells.iter().map(|row| row.iter().map(glyph).collect::<String>().trim_end().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparkline_leaves_an_outage_blank() {
        assert_eq!(sparkline(&[(0.0, 0.0), (1.0, 4.0), (3.9, 8.0), (4.0, 8.0)], 8.0, 60), "▁▅ █");
        assert_eq!(sparkline(&[(5.0, 0.0)], 0.0, 60), "▁");
    }

    #[test]
    fn a_scatter_plot_rises_to_the_right() {
        assert_eq!(scatter(&[(0.0, 0.0), (10.0, 10.0)], (10.0, 10.0), 2, 2), [" ⠈", "⡀"]);
    }
}
