//! The operations on tensors, and the losses.

use layers_core::prelude::*;

use crate::entry::{Entry, functions};

pub fn entries() -> Vec<Entry> {
    [elementwise(), reductions(), layouts(), products(), losses(), inert()].into_iter().flatten().collect()
}

fn other(dtype: DType) -> DType {
    if dtype == DType::F32 { DType::BF16 } else { DType::F32 }
}

fn elementwise() -> Vec<Entry> {
    functions! { Function, s:
        "abs" "r c" [x] x.abs();
        "exp" "r c" [x] x.exp();
        "floor" "r c" [x] x.floor();
        "ceil" "r c" [x] x.ceil();
        "round" "r c" [x] x.round();
        "sin" "r c" [x] x.sin();
        "cos" "r c" [x] x.cos();
        "erf" "r c" [x] x.erf();
        "tanh" "r c" [x] x.tanh();
        "sigmoid" "r c" [x] x.sigmoid();
        "relu" "r c" [x] x.relu();
        "square" "r c" [x] x.square();
        "sign" "r c" [x] x.sign();
        "log" "r c +" [x] x.log();
        "log1p" "r c +" [x] x.log1p();
        "sqrt" "r c +" [x] x.sqrt();
        "rsqrt" "r c +" [x] x.rsqrt();
        "reciprocal" "r c +" [x] x.reciprocal();
        "expm1" "r c" [x] x.expm1();
        "log2" "r c +" [x] x.log2();
        "log10" "r c +" [x] x.log10();
        "trunc" "r c" [x] x.trunc();
        "tan" "r c" [x] x.tan();
        "asin" "r c +" [x] x.asin();
        "acos" "r c +" [x] x.acos();
        "atan" "r c" [x] x.atan();
        "sinh" "r c" [x] x.sinh();
        "cosh" "r c" [x] x.cosh();
        "asinh" "r c" [x] x.asinh();
        "acosh" "r c +" [x] (x + 1)?.acosh() => "(x + 1).acosh()";
        "atanh" "r c +" [x] x.atanh();
        "atan2" "r c, r c" [x y] x.atan2(y);
        "remainder" "r c, r c +" [x y] x.remainder(y);
        "fmod" "r c, r c +" [x y] x.fmod(y);
        "lerp" "r c, r c" [x y] x.lerp(y, 0.3);
        "nan_to_num" "r c" [x] x.nan_to_num(0.0);
        "neg" "r c" [x] -x;
        "gelu" "r c" [x] x.gelu() => "F.gelu(x)";
        "gelu_tanh" "r c" [x] x.gelu_tanh() => "F.gelu(x, approximate='tanh')";
        "silu" "r c" [x] x.silu() => "F.silu(x)";
        "softplus" "r c" [x] x.softplus() => "F.softplus(x)";
        "log_sigmoid" "r c" [x] x.log_sigmoid() => "F.logsigmoid(x)";
        "leaky_relu" "r c" [x] x.leaky_relu(0.1) => "F.leaky_relu(x, 0.1)";
        "elu" "r c" [x] x.elu(1.0) => "F.elu(x)";
        "add" "r c, r c" [x y] x + y;
        "sub" "r c, r c" [x y] x - y;
        "mul" "r c, r c" [x y] x * y;
        "div" "r c, r c +" [x y] x / y;
        "add/row" "r c, c" [x y] x + y;
        "mul/column" "r c, r 1" [x y] x * y;
        "mul/number" "r c" [x] x * 0.3;
        "mul/channel" "n k h h, k 1 1" [x y] x * y;
        "pow" "r c +, r c" [x y] x.pow(y);
        "pow/number" "r c +" [x] x.pow(1.7);
        "pow/cube" "r c" [x] x.pow(3);
        "maximum" "r c, r c" [x y] x.maximum(y);
        "minimum" "r c, r c" [x y] x.minimum(y);
        "clamp" "r c" [x] x.clamp(-0.5, 0.5);
        "clamp_min" "r c" [x] x.clamp_min(0.1);
        "clamp_max" "r c" [x] x.clamp_max(0.1);
        "where_cond" "r c, r c, r c ?" [x y z] z.where_cond(x, y) => "torch.where(z, x, y)";
        "masked_fill" "r c, r c ?" [x y] x.masked_fill(y, 0.5);
        "tril" "r c" [x] x.tril(0);
        "triu" "r c" [x] x.triu(1);
        "to_dtype" "r c" [x] x.to_dtype(other(x.dtype()))
            => "x.to(torch.bfloat16 if x.dtype == torch.float32 else torch.float32)";
    }
}

fn reductions() -> Vec<Entry> {
    functions! { Function, s:
        "sum sum_keepdim" "r c" [x] x.sum(-1);
        "sum/columns" "r c" [x] x.sum(0);
        "sum/all" "r c" [x] x.sum(..) => "x.sum()";
        "mean mean_keepdim" "r c" [x] x.mean(-1);
        "mean/columns" "r c" [x] x.mean(0);
        "mean/all" "r c" [x] x.mean(..) => "x.mean()";
        "max max_keepdim" "r c" [x] x.max(-1) => "x.amax(-1)";
        "max/columns" "r c" [x] x.max(0) => "x.amax(0)";
        "max/all" "r c" [x] x.max(..) => "x.amax()";
        "min min_keepdim" "r c" [x] x.min(-1) => "x.amin(-1)";
        "mean/pixels" "n k h h" [x] x.mean([2, 3]);
        "var var_keepdim" "r c" [x] x.var(-1, 1) => "x.var(-1)";
        "std std_keepdim" "r c" [x] x.std(-1, 1) => "x.std(-1)";
        "var/columns" "r c" [x] x.var(0, 1) => "x.var(0)";
        "norm norm_keepdim" "r c" [x] x.norm(-1) => "torch.linalg.vector_norm(x, dim=-1)";
        "logsumexp logsumexp_keepdim" "r c" [x] x.logsumexp(-1);
        "normalize" "r c" [x] x.normalize(-1) => "F.normalize(x, dim=-1)";
        "prod prod_keepdim" "r c" [x] x.prod(-1);
        "cumprod" "r c" [x] x.cumprod(0);
        "vector_norm vector_norm_keepdim" "r c" [x] x.vector_norm(3.0, -1) => "torch.linalg.vector_norm(x, 3, -1)";
        "cosine_similarity" "r c, r c" [x y] x.cosine_similarity(y, 1) => "F.cosine_similarity(x, y)";
        "cumsum" "r c" [x] x.cumsum(-1);
        "cumsum/columns" "r c" [x] x.cumsum(0);
        "softmax" "r c" [x] x.softmax(-1);
        "softmax/columns" "r c" [x] x.softmax(0);
        "log_softmax" "r c" [x] x.log_softmax(-1);
        "log_softmax/columns" "r c" [x] x.log_softmax(0);
        "softmax/channels" "n k h h" [x] x.softmax(1);
        "layer_norm" "r c, c, c" [x y z] x.layer_norm([s.c], Some(y), Some(z), 1e-5)
            => "F.layer_norm(x, [s.c], y, z)";
        "rms_norm" "r c, c" [x y] x.rms_norm([s.c], Some(y), 1e-5) => "F.rms_norm(x, [s.c], y, 1e-5)";
        "topk" "r c" [x] x.topk(5, -1);
        "sort" "r c" [x] x.sort(-1, false) => "x.sort(dim=-1, stable=True)";
        "reduce" "n k h h" [x] reduce!(x, "n c (h 2) (w 2) -> n c h w", max)
            => "x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).amax((3, 5))";
    }
}

fn layouts() -> Vec<Entry> {
    functions! { Function, s:
        "reshape" "r c" [x] x.reshape([s.c, s.r]);
        "flatten" "n k h h" [x] x.flatten(1, -1);
        "unflatten" "r c" [x] x.unflatten(1, [4, s.c / 4]) => "x.unflatten(1, [4, -1])";
        "t" "r c" [x] x.t();
        "transpose" "b t d" [x] x.transpose(0, 1);
        "permute" "n k h h" [x] x.permute([0, 2, 3, 1]);
        "unsqueeze" "r c" [x] x.unsqueeze(1);
        "squeeze" "r 1 c" [x] x.squeeze(1);
        "expand" "r 1" [x] x.expand([s.r, s.c]);
        "narrow" "r c" [x] x.narrow(1, 8, s.c / 2) => "x.narrow(1, 8, s.c // 2)";
        "select" "r c" [x] x.select(1, 3);
        "slice" "r c" [x] x.slice(0, 2..) => "x[2:]";
        "slice_by" "r c" [x] x.slice_by(1, .., 2) => "x[:, ::2]";
        "index" "b t d" [x] index!(x[:, 1:, ::2]) => "x[:, 1:, ::2]";
        "split" "r c" [x] x.split(s.c / 4, 1) => "x.split(s.c // 4, 1)";
        "split_with_sizes" "r c" [x] x.split_with_sizes([8, s.c - 8], 1);
        "chunk chunk_array" "r c" [x] x.chunk(2, 1);
        "unbind" "b t d" [x] x.unbind(0);
        "rearrange" "b t d" [x] rearrange!(x, "b t (h d) -> (b h) t d", h = 4)
            => "x.unflatten(2, (4, -1)).transpose(1, 2).flatten(0, 1)";
        "cat" "r c, r c" [x y] Tensor::cat(&[x, y], 1) => "torch.cat([x, y], 1)";
        "cat/channels" "n k h h, n k h h" [x y] Tensor::cat(&[x, y], 1) => "torch.cat([x, y], 1)";
        "stack" "r c, r c" [x y] Tensor::stack(&[x, y], 0) => "torch.stack([x, y])";
        "flip" "r c" [x] x.flip(-1);
        "roll" "r c" [x] x.roll(3, 1);
        "repeat" "r c" [x] x.repeat([1, 2]);
        "repeat_interleave" "r c" [x] x.repeat_interleave(2, 1);
        "pad" "r c" [x] x.pad([1, 2, 3, 4], 0.0) => "F.pad(x, [1, 2, 3, 4])";
        "pad_with_mode" "n k h h" [x] x.pad_with_mode([1; 4], "reflect") => "F.pad(x, [1] * 4, 'reflect')";
        "interpolate/bilinear" "n k h h" [x] x.interpolate([s.h + 5; 2], "bilinear", false)
            => "F.interpolate(x, s.h + 5, mode='bilinear')";
        "interpolate/bicubic" "n k h h" [x] x.interpolate([s.h + 5; 2], "bicubic", false)
            => "F.interpolate(x, s.h + 5, mode='bicubic')";
        "index_select" "r c, r <r" [x y] x.index_select(0, y);
        "index_select/columns" "r c, c <c" [x y] x.index_select(1, y);
        "gather" "r c, r c <c" [x y] x.gather(1, y);
        "scatter" "r c, r c, r c <c" [x y z] x.scatter(1, z, y);
        "scatter_add" "r c, r c, r c <c" [x y z] x.scatter_add(1, z, y);
        "scatter_reduce" "r c, r c, r c <c" [x y z] x.scatter_reduce(1, z, y, "amax", true) => "x.scatter_reduce(1, z, y, 'amax')";
        "index_add" "r c, r c, r <r" [x y z] x.index_add(0, z, y);
        "masked_select" "r c, r c ?" [x y] x.masked_select(&y.zeros_like()?.logical_not()?.tril(0)?)
            => "x.masked_select(torch.zeros_like(y).logical_not().tril())";
        "masked_scatter" "r c, r c, r c ?" [x y z] x.masked_scatter(z, y);
        "unfold" "r c" [x] x.unfold(1, 4, 2) => "x.unfold(1, 4, 2).contiguous()";
        "diag diag_embed" "c" [x] x.diag(0);
        "diagonal" "c c" [x] x.diagonal(0, 0, 1) => "x.diagonal().contiguous()";
        "meshgrid" "r, c" [x y] Tensor::meshgrid([x, y], "ij") => "torch.meshgrid(x, y, indexing='ij')";
        "grid_sample" "n k h h, n h h 2 +" [x y] x.grid_sample(y, "bilinear", "zeros", false) => "F.grid_sample(x, y, align_corners=False)";
        "affine_grid" "n 2 3" [x] x.affine_grid([s.n, 1, s.h, s.h], false) => "F.affine_grid(x, [s.n, 1, s.h, s.h], False)";
        "embedding" "e 64, r <e" [x y] y.embedding(x, None) => "F.embedding(y, x)";
    }
}

fn products() -> Vec<Entry> {
    functions! { Function, s:
        "matmul" "p p, p p" [x y] x.matmul(y);
        "matmul/row" "1 c, c c" [x y] x.matmul(y);
        "matmul/vector" "r c, c" [x y] x.matmul(y);
        "matmul/batch" "b 4 t 32, b 4 32 t" [x y] x.matmul(y);
        "linear" "p p, p p, p" [x y z] x.linear(y, Some(z)) => "F.linear(x, y, z)";
        "einsum" "b t d, b t d" [x y] einsum!("b i d, b j d -> b i j", x, y) => "torch.einsum('bid,bjd->bij', x, y)";
        "cdist" "p d, p d" [x y] x.cdist(y, 2.0) => "torch.cdist(wide(x), wide(y)).to(x.dtype)";
        "conv1d" "n k l, k k 3, k" [x y z] x.conv1d(y, Some(z), ConvOptions::new()) => "F.conv1d(x, y, z)";
        "conv2d" "n k h h, k k 3 3, k" [x y z] x.conv2d(y, Some(z), ConvOptions::new()) => "F.conv2d(x, y, z)";
        "conv3d" "n k v v v, k k 3 3 3, k" [x y z] x.conv3d(y, Some(z), ConvOptions::new()) => "F.conv3d(x, y, z)";
        "scaled_dot_product_attention" "b 4 t 32, b 4 t 32, b 4 t 32" [x y z] x.scaled_dot_product_attention(y, z, AttentionOptions::new())
            => "F.scaled_dot_product_attention(x, y, z)";
        "scaled_dot_product_attention/causal" "b 4 t 32, b 4 t 32, b 4 t 32" [x y z] x.scaled_dot_product_attention(y, z, AttentionOptions::new().is_causal(true))
            => "F.scaled_dot_product_attention(x, y, z, is_causal=True)";
    }
}

fn losses() -> Vec<Entry> {
    functions! { Function, s:
        "mse_loss MseLoss" "r c, r c =" [x y] mse_loss(x, y);
        "l1_loss L1Loss" "r c, r c =" [x y] l1_loss(x, y);
        "huber_loss HuberLoss" "r c, r c =" [x y] huber_loss(x, y);
        "smooth_l1_loss SmoothL1Loss" "r c, r c =" [x y] smooth_l1_loss(x, y);
        "binary_cross_entropy_with_logits BceWithLogitsLoss" "r c, r c =" [x y] binary_cross_entropy_with_logits(x, y);
        "kl_div KlDivLoss" "r c, r c =" [x y] kl_div(x, y);
        "binary_cross_entropy BceLoss" "r c +, r c =" [x y] binary_cross_entropy(x, y);
        "nll_loss NllLoss" "r c, r <c" [x y] nll_loss(x, y);
        "cross_entropy CrossEntropyLoss" "r c, r <c" [x y] cross_entropy(x, y);
        "cosine_embedding_loss CosineEmbeddingLoss" "r c, r c, r <2" [x y z] cosine_embedding_loss(x, y, &((z * 2)? - 1)?)
            => "cosine_embedding_loss(x, y, z * 2 - 1)";
        "margin_ranking_loss MarginRankingLoss" "r c, r c, r c =" [x y z] margin_ranking_loss(x, y, &z.sign()?)
            => "margin_ranking_loss(x, y, z.sign())";
        "hinge_embedding_loss HingeEmbeddingLoss" "r c, r c =" [x y] hinge_embedding_loss(x, &y.sign()?) => "hinge_embedding_loss(x, y.sign())";
        "soft_margin_loss SoftMarginLoss" "r c, r c =" [x y] soft_margin_loss(x, &y.sign()?) => "soft_margin_loss(x, y.sign())";
        "triplet_margin_loss TripletMarginLoss" "r c, r c, r c" [x y z] triplet_margin_loss(x, y, z);
        "multi_margin_loss MultiMarginLoss" "r c, r <c" [x y] multi_margin_loss(x, y) => "multi_margin_loss(wide(x), y).to(x.dtype)";
        "multilabel_margin_loss MultiLabelMarginLoss" "r 16, r 16 <16" [x y] multilabel_margin_loss(x, y)
            => "multilabel_margin_loss(wide(x), y).to(x.dtype)";
        "multilabel_soft_margin_loss MultiLabelSoftMarginLoss" "r c, r c =" [x y] multilabel_soft_margin_loss(x, y);
        "ctc_loss CtcLoss" "b t d, b 4 <9" [x y] ctc_loss(x, &(y + 1)?, &y.new_full([s.b], s.t as f64)?, &y.new_full([s.b], 4.0)?)
            => "ctc_loss(wide(x).transpose(0, 1), y + 1, [s.t] * s.b, [4] * s.b).to(x.dtype)";
        "cross_entropy/pixels" "n k h h, n h h <k" [x y] cross_entropy(x, y);
        "cross_entropy/probabilities" "r c, r c =" [x y] cross_entropy(x, y);
        "cross_entropy/smoothed" "r c, r <c" [x y] CrossEntropyLoss::new().label_smoothing(0.1).call(&(x.clone(), y.clone()))
            => "cross_entropy(x, y, label_smoothing=0.1)";
    }
}

fn inert() -> Vec<Entry> {
    functions! { Inert, s:
        "eq" "r c, r c" [x y] x.eq(y);
        "ne" "r c, r c" [x y] x.ne(y);
        "lt" "r c, r c" [x y] x.lt(y);
        "le" "r c, r c" [x y] x.le(y);
        "gt" "r c, r c" [x y] x.gt(y);
        "ge" "r c, r c" [x y] x.ge(y);
        "gt/number" "r c" [x] x.gt(0.5);
        "isnan" "r c" [x] x.isnan();
        "isinf" "r c" [x] x.isinf();
        "isfinite" "r c" [x] x.isfinite();
        "logical_not" "r c ?" [x] x.logical_not();
        "logical_and" "r c ?, r c ?" [x y] x.logical_and(y);
        "logical_or" "r c ?, r c ?" [x y] x.logical_or(y);
        "logical_xor" "r c ?, r c ?" [x y] x.logical_xor(y);
        "any any_keepdim" "r c ?" [x] x.any(-1);
        "all all_keepdim" "r c ?" [x] x.all(-1);
        "argmax" "r c" [x] x.argmax(-1);
        "argmin" "r c" [x] x.argmin(0);
        "argsort" "r c" [x] x.argsort(-1, true) => "x.argsort(dim=-1, descending=True, stable=True)";
        "one_hot" "r <c" [x] x.one_hot(s.c) => "F.one_hot(x, s.c)";
        "floor_divide" "r c, r c +" [x y] x.floor_divide(y);
        "trunc_divide" "r c <c" [x] x.trunc_divide(7) => "x.div(7, rounding_mode='trunc')";
        "nonzero" "r c" [x] x.eq(x)?.tril(0)?.nonzero() => "(x == x).tril().nonzero()";
        "unique unique_with_counts unique_with_inverse" "r c <16" [x] x.unique()?.narrow(0, 0, 1) => "x.unique()[:1]";
        "bincount" "e <c" [x] x.bincount(None, s.c) => "x.bincount(minlength=s.c)";
        "searchsorted" "r c" [x] Tensor::linspace(-2.0, 2.0, s.c)?.searchsorted(x, false)
            => "torch.searchsorted(torch.linspace(-2, 2, s.c), x)";
        "linspace" "" [] Tensor::linspace(0.0, 1.0, s.r * s.c) => "torch.linspace(0, 1, s.r * s.c)";
        "randint randint_like" "" [] Tensor::randint(0, 1000, [s.r, s.c]) => "torch.randint(1000, (s.r, s.c))";
        "randperm" "" [] Tensor::randperm(s.e) => "torch.randperm(s.e)";
        "rand_like" "r c" [x] x.rand_like() => "torch.rand_like(x)";
        "randn_like" "r c" [x] x.randn_like() => "torch.randn_like(x)";
        "bernoulli" "r c =" [x] x.bernoulli();
        "multinomial" "r c =" [x] x.multinomial(4, true) => "x.multinomial(4, True)";
        "multinomial/distinct" "r c =" [x] x.multinomial(4, false) => "x.multinomial(4)";
        "zeros" "" [] Tensor::zeros([s.r, s.c]) => "torch.zeros(s.r, s.c)";
        "ones" "" [] Tensor::ones([s.r, s.c]) => "torch.ones(s.r, s.c)";
        "rand" "" [] Tensor::rand([s.r, s.c]) => "torch.rand(s.r, s.c)";
        "randn" "" [] Tensor::randn([s.r, s.c]) => "torch.randn(s.r, s.c)";
        "full" "" [] Tensor::full([s.r, s.c], 2.0) => "torch.full([s.r, s.c], 2.0)";
        "eye" "" [] Tensor::eye(s.c) => "torch.eye(s.c)";
        "arange" "" [] Tensor::arange(s.r * s.c) => "torch.arange(s.r * s.c)";
        "zeros_like" "r c" [x] x.zeros_like() => "torch.zeros_like(x)";
        "ones_like" "r c" [x] x.ones_like() => "torch.ones_like(x)";
        "new_full full_like" "r c" [x] x.new_full([s.r, s.c], 2.0);
        "to_vec" "r c" [x] Tensor::from_vec(x.to_dtype(DType::F32)?.to_vec::<f32>()?, [s.r, s.c])
            => "x.to(torch.float32, copy=True, memory_format=torch.contiguous_format)";
    }
}
