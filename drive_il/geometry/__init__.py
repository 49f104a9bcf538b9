"""Vehicle and camera geometry.

The axes are x forward, y right and z down. A pose is (x, y, heading) in metres and radians, and
positive angles and curvatures turn right. A conversion from b to a is named `a_from_b`.
A `kernel_function` takes scalars in a kernel, and in Python also NumPy arrays.
"""
