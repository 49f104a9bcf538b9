"""3D objects: posts, barriers, trees and vehicles."""
