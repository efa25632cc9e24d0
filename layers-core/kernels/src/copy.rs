//! Copies between layouts.

use super::axis::{pieces, reach};
use super::{Buffer, threads};

/// Gathers a strided array, given by the size and stride of each axis, in row-major order.
pub(super) fn gather(source: &[f32], axes: &[(usize, usize)]) -> Buffer {
    let mut out = Buffer::new(axes.iter().map(|&(size, _)| size).product());
    let mut loops: Vec<Loop> = Vec::with_capacity(axes.len());
    let mut to = out.len();
    if to == 0 {
        return out;
    }
    for &(count, from) in axes.iter().filter(|&&(size, _)| size != 1) {
        to /= count;
        match loops.last_mut() {
            Some(outer) if outer.from == count * from => {
                *outer = Loop { count: outer.count * count, from, to }
            }
            _ => loops.push(Loop { count, from, to }),
        }
    }
    let outer = loops.first().copied().unwrap_or(Loop { count: 1, from: 1, to: 1 });
    // Neighbours in the source stay in one task, so that it reads whole cache lines.
    let together = if outer.from == 1 { 16 } else { 1 };
    threads::for_rows(&mut out, outer.to * together, 1, &|first, out| {
        let mut part = vec![Loop { count: out.len() / outer.to, ..outer }];
        part.extend(loops.iter().skip(1));
        // The loop that is dense in the source goes next to the last, which is dense in the output.
        let last = part.len() - 1;
        if let Some(dense) = part[..last].iter().position(|each| each.from == 1) {
            part[dense..last].rotate_left(1);
        }
        copy(&source[first * together * outer.from..], out, &part);
    });
    out
}

/// Puts matrices of `rows` rows of bytes side by side.
pub fn join(rows: usize, parts: &[&[u8]]) -> Buffer {
    assert!(parts.iter().all(|part| part.len() % rows == 0), "each part has whole rows");
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let (mut out, width) = (Buffer::new(len.div_ceil(size_of::<f32>())), len / rows);
    let widths: Vec<usize> = parts.iter().map(|part| part.len() / rows).collect();
    threads::for_rows(&mut out.bytes_mut()[..len], width, 1, &|first, out| {
        for (row, mut rest) in (first..).zip(out.chunks_exact_mut(width)) {
            for (part, &width) in parts.iter().zip(&widths) {
                let own;
                (own, rest) = rest.split_at_mut(width);
                own.copy_from_slice(&part[row * width..][..width]);
            }
        }
    });
    out
}

/// A count, with the strides of the source and the destination.
#[derive(Clone, Copy)]
struct Loop {
    count: usize,
    from: usize,
    to: usize,
}

fn copy(source: &[f32], out: &mut [f32], loops: &[Loop]) {
    match *loops {
        [] => out[0] = source[0],
        [Loop { count, from: 1, .. }] => out[..count].copy_from_slice(&source[..count]),
        [Loop { count, from: 0, .. }] => out[..count].fill(source[0]),
        [Loop { count, from, .. }] => {
            out[..count].iter_mut().zip(source.iter().step_by(from)).for_each(|(out, &value)| *out = value);
        }
        [cols @ Loop { from: 1, .. }, rows] if rows.from > 1 => {
            transpose(source, rows.from, out, cols.to, [rows.count, cols.count]);
        }
        [outer, ref inner @ ..] => {
            for index in 0..outer.count {
                copy(&source[index * outer.from..], &mut out[index * outer.to..], inner);
            }
        }
    }
}

/// Sets `out[col * out_stride + row]` to `source[row * stride + col]`.
pub(super) fn transpose(source: &[f32], stride: usize, out: &mut [f32], out_stride: usize, size: [usize; 2]) {
    let [rows, cols] = size;
    if rows == 0 || cols == 0 {
        return;
    }
    assert!(
        reach([(rows, stride), (cols, 1)]) < source.len()
            && reach([(cols, out_stride), (rows, 1)]) < out.len()
    );
    let (whole_rows, whole_cols) = (rows / 4 * 4, cols / 4 * 4);
    let (from, to) = (source.as_ptr(), out.as_mut_ptr());
    // Sixteen rows fill a cache line of the output.
    for band in pieces(0..whole_rows, 16) {
        for col in (0..whole_cols).step_by(4) {
            for row in band.clone().step_by(4) {
                // SAFETY: the square lies within `rows` and `cols`, whose extent is asserted above.
                unsafe {
                    transpose_square(
                        from.add(row * stride + col),
                        stride,
                        to.add(col * out_stride + row),
                        out_stride,
                    )
                }
            }
        }
    }
    for (rows, cols) in [(whole_rows..rows, 0..whole_cols), (0..rows, whole_cols..cols)] {
        for row in rows {
            for col in cols.clone() {
                out[col * out_stride + row] = source[row * stride + col];
            }
        }
    }
}

/// # Safety
/// Both pointers must lead to four rows of four floats, at their strides.
#[inline(always)]
unsafe fn transpose_square(from: *const f32, stride: usize, to: *mut f32, to_stride: usize) {
    // SAFETY: the caller's promise. Every x86-64 processor has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_TRANSPOSE4_PS, _mm_loadu_ps, _mm_storeu_ps};
        let [mut a, mut b, mut c, mut d] = [0, 1, 2, 3].map(|row| _mm_loadu_ps(from.add(row * stride)));
        _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
        for (row, values) in [a, b, c, d].into_iter().enumerate() {
            _mm_storeu_ps(to.add(row * to_stride), values);
        }
    }
    // SAFETY: the caller's promise.
    #[cfg(not(target_arch = "x86_64"))]
    unsafe {
        let square = [0, 1, 2, 3].map(|row| from.add(row * stride).cast::<[f32; 4]>().read());
        for col in 0..4 {
            to.add(col * to_stride).cast::<[f32; 4]>().write(square.map(|row| row[col]));
        }
    }
}
